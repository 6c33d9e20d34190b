# HRSC2016 (Liu, Yuan, Weng and Yang, ICPRAM 2017), read as the release unpacks.
path: HRSC2016 # under $REMOTEDET_DATASETS or ./datasets; path=DIR overrides it
homepage: https://www.kaggle.com/datasets/guofeng/hrsc2016
format: hrsc
names: [ship]
recipe:
  flipud: 0.5 # seen from above
  imgsz: 800

train: {rgb: FullDataSet/AllImages, labels: FullDataSet/Annotations, list: ImageSets/train.txt}
val: {rgb: FullDataSet/AllImages, labels: FullDataSet/Annotations, list: ImageSets/val.txt}
test: {rgb: FullDataSet/AllImages, labels: FullDataSet/Annotations, list: ImageSets/test.txt}
