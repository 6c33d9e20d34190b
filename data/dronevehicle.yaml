# DroneVehicle (Sun, Cao, Zhu and Hu, IEEE TCSVT 2022), read as the release unpacks.
path: DroneVehicle # under $REMOTEDET_DATASETS or ./datasets; path=DIR overrides it
homepage: https://github.com/VisDrone/DroneVehicle
format: voc
names: [car, truck, freight_car, bus, van]
aliases: {feright car: freight_car, feright_car: freight_car, feright: freight_car, truvk: truck}
ignore: ["*"]
border: 100 # each 640x512 frame sits in a white 840x712 image
recipe: {flipud: 0.5} # seen from above

train:
  rgb: train/trainimg
  tir: train/trainimgr
  labels: {rgb: train/trainlabel, tir: train/trainlabelr}
val:
  rgb: val/valimg
  tir: val/valimgr
  labels: {rgb: val/vallabel, tir: val/vallabelr}
test:
  rgb: test/testimg
  tir: test/testimgr
  labels: {rgb: test/testlabel, tir: test/testlabelr}
