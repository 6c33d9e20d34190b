# DOTA-v1.5: the images of v1.0 with newer labels, read as the release unpacks.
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
  - container-crane
recipe:
  flipud: 0.5 # seen from above
  tile: 1024 # with an overlap of 200, the default for this size
  tile_scales: [0.5, 1, 1.5]

train:
  rgb: train/**/images/*
  labels: train/labelTxt-v1.5/DOTA-v1.5_train | train/labelTxt-v1.5
val:
  rgb: val/**/images/*
  labels: val/labelTxt-v1.5/DOTA-v1.5_val | val/labelTxt-v1.5
test:
  rgb: test/**/images/*
