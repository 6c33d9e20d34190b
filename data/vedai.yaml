# VEDAI (Razakarivony and Jurie, 2016) at 512x512, read as the release unpacks: the first of its ten folds.
path: VEDAI # under $REMOTEDET_DATASETS or ./datasets; path=DIR overrides it
homepage: https://downloads.greyc.fr/vedai/
format: vedai
recipe: {flipud: 0.5} # seen from above
names: [car, truck, tractor, camping_car, van, pickup, boat, plane, other]

# The _ir images are near infrared. They take the thermal stream.
train: {rgb: Vehicules512, tir: Vehicules512, labels: Annotations512, list: Annotations512/fold01.txt}
val: {rgb: Vehicules512, tir: Vehicules512, labels: Annotations512, list: Annotations512/fold01test.txt}
