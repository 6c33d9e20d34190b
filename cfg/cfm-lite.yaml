# A small, fast model: two thin streams, Cross-modal Fusion Mamba where they meet, and an anchor-free CSL head.
scale: n
scales: # [depth, width, max channels]
  n: [1.0, 1.0, 1024]
  s: [2.0, 1.5, 1024]
  m: [3.0, 2.5, 1024]
mirror: true # filters come in mirror-image pairs

# [from, repeats, module, args]. Each modality gets its own copy of these rows; a CFM row sees them all.
backbone:
  - [-1, 1, RootConv, [16, 6, 4, 1]] # 0: stride 4
  - [-1, 1, Conv, [32, 3, 2]] # 1: stride 8
  - [-1, 1, Residual, []]
  - [-1, 1, Conv, [64, 3, 2]] # 3: stride 16
  - [-1, 1, Residual, []]
  - [-1, 1, CFM, [4, 1]] # 5: states, feed-forward ratio

# A row that names a backbone row gets the sum of the streams.
head:
  - [-1, 1, Residual, []] # 6
  - [-1, 1, Conv, [96, 3, 2]] # 7: stride 32
  - [-1, 2, Residual, []]
  - [-1, 1, SPPF, [96, 5]] # 9
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 6], 1, Concat, [1]]
  - [-1, 1, Conv, [64, 1]]
  - [-1, 2, Residual, []] # 13: stride 16
  - [-1, 1, Conv, [32, 1]]
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 1, Conv, [48, 1]]
  - [-1, 2, Residual, []] # 18: stride 8
  - [[18, 13, 9], 1, FreeHead, [36]] # angle bins

# Training options for this model. Options given to `train` override them.
recipe:
  optimizer: Muon
  lr0: 0.01
  lrf: 0.02
  momentum: 0.9
  weight_decay: 0.05
  warmup_epochs: 1
  box: 2.0
  cls: 1.5
  angle: 0.3
  csl_sigma: 6
  degrees: 0
  flipud: 0
  zoom: 0.4
  balance: 0.75
  tir_invert: 0.25
  modality_dropout: 1.0
  realign: true
  tir_shift: 0.006
