# RemoteDet-Mamba: a CSPDarknet stream per modality, Cross-modal Fusion Mamba, the YOLOv5 neck and a CSL head.
scale: s
scales: # [depth, width, max channels]
  n: [0.33, 0.25, 1024]
  s: [0.33, 0.50, 1024]
  m: [0.67, 0.75, 1024]

# [from, repeats, module, args]. Each modality gets its own copy of these rows; a CFM row sees them all.
backbone:
  - [-1, 1, Conv, [64, 6, 2, 2]] # 0: stride 2
  - [-1, 1, Conv, [128, 3, 2]] # 1: stride 4
  - [-1, 3, C3, [128]]
  - [-1, 1, Conv, [256, 3, 2]] # 3: stride 8
  - [-1, 6, C3, [256]]
  - [-1, 1, CFM, [16, 4]] # 5: states, feed-forward ratio
  - [-1, 1, Conv, [512, 3, 2]] # 6: stride 16
  - [-1, 9, C3, [512]]
  - [-1, 1, CFM, [16, 4]] # 8
  - [-1, 1, Conv, [1024, 3, 2]] # 9: stride 32
  - [-1, 3, C3, [1024]]
  - [-1, 1, SPPF, [1024, 5]]
  - [-1, 1, CFM, [16, 4]] # 12

# A row that names a backbone row gets the sum of the streams.
head:
  - [-1, 1, Conv, [512, 1, 1]] # 13
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 8], 1, Concat, [1]]
  - [-1, 3, C3, [512, False]]
  - [-1, 1, Conv, [256, 1, 1]] # 17
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 5], 1, Concat, [1]]
  - [-1, 3, C3, [256, False]] # 20: stride 8
  - [-1, 1, Conv, [256, 3, 2]]
  - [[-1, 17], 1, Concat, [1]]
  - [-1, 3, C3, [512, False]] # 23: stride 16
  - [-1, 1, Conv, [512, 3, 2]]
  - [[-1, 13], 1, Concat, [1]]
  - [-1, 3, C3, [1024, False]] # 26: stride 32
  - [[20, 23, 26], 1, CSLHead, [3, 180]] # anchors a level, angle bins

# Training options for this model. Options given to `train` override them.
recipe:
  optimizer: SGD
  lr0: 0.01
  lrf: 0.2
  box: 0.05
  obj: 1.0
  cls: 0.5
  angle: 0.5
