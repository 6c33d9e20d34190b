# ResNet-50 in Oriented R-CNN: the baseline of FI-MambaNet's paper. Given two modalities, CFM joins them.
# It needs the timm extra, and a new run downloads timm's ImageNet weights unless pretrained=False.
scales: # [depth, width, max channels]
  s: [1.0, 1.0, 2048]

# [from, repeats, module, args]
backbone:
  - [-1, 1, Timm, [&resnet resnet50.a1_in1k, 4]] # 0: stride 4
  - [-1, 1, Timm, [*resnet, 8]]
  - [-1, 1, CFM, &fusion [16, 1]] # 2: states, feed-forward ratio. One modality passes through.
  - [-1, 1, Timm, [*resnet, 16]]
  - [-1, 1, CFM, *fusion] # 4
  - [-1, 1, Timm, [*resnet, 32]]
  - [-1, 1, CFM, *fusion] # 6

# The head reads the sum of the streams at strides 4 to 32, and adds a fifth level.
head:
  - [[0, 2, 4, 6], 1, OrientedRCNN, []]

# Training options for this model: those of FI-MambaNet's paper. Options given to `train` override them.
recipe:
  optimizer: AdamW
  lr0: 0.0002
  lrf: 0.02
  cos_lr: true
  momentum: 0.9
  weight_decay: 0.05
  warmup_epochs: 1
