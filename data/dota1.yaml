# DOTA-v1.0 (Xia et al., CVPR 2018), read as the release unpacks.
path: DOTA # under $REMOTEDET_DATASETS or ./datasets; path=DIR overrides it
homepage: https://captain-whu.github.io/DOTA/dataset.html
format: dota
names:
  - plane
  - baseball-diamond
  - bridge
  - ground-track-field
  - small-vehicle
  - large-vehicle
  - ship
  - tennis-court
  - basketball-court
  - storage-tank
  - soccer-ball-field
  - roundabout
  - harbor
  - swimming-pool
  - helicopter
recipe:
  flipud: 0.5 # seen from above
  tile: 1024 # with an overlap of 200, the default for this size
  tile_scales: [0.5, 1, 1.5]

train:
  rgb: train/**/images/*
  labels: train/labelTxt-v1.0/labelTxt | train/labelTxt-v1.0 | train/labelTxt
val:
  rgb: val/**/images/*
  labels: val/labelTxt-v1.0/labelTxt | val/labelTxt-v1.0 | val/labelTxt
test:
  rgb: test/**/images/*
