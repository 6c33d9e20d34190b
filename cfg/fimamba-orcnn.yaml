# FI-MambaNet in Oriented R-CNN, the set-up of its paper. Given two modalities, Cross-modal Fusion Mamba joins them.
scale: s
scales: # [depth, width, max channels]
  n: [0.05, 0.5, 1024]
  s: [1.0, 1.0, 1024]

# [from, repeats, module, args]. A value such as {n: 1, s: 16} depends on the scale.
# Scale n runs its first stage at stride 8, since at stride 4 that stage takes half of a training step.
backbone:
  - [-1, 1, Conv, {n: [32, 6, 4, 1], s: [16, 3, 2]}] # 0: stride 2 (n: 4)
  - - -1 # 1: stride 4 (n: 8)
    - 4
    - FIStage
    - - {n: 64, s: 32}
      - &blocks # The other stages repeat these options. The comments give the paper's ablations.
        kernels: [5, 7, 9, 11] # Table 4: [1, 1, 3, 3], [5, 9, 13, 17] or [9, 13, 15, 17]
        directions: 8 # Table 5: 2 or 4
        downsampled_paths: 2 # Table 6: 0, 1 or 3
        msa_mamba: true # Table 7: one of these two can be false
        mcsa: true
        states: {n: 1, s: 16}
        expansion: 2
        heads: 2
  - [-1, 14, FIStage, [64, {n: 1, s: 2}, *blocks]] # 2: stride 8
  - [-1, 1, CFM, &fusion {n: [4, 1], s: [16, 4]}] # 3: states, feed-forward ratio. One modality passes through.
  - [-1, 22, FIStage, [128, *blocks]] # 4: stride 16
  - [-1, 1, CFM, *fusion] # 5
  - [-1, 4, FIStage, [256, *blocks]] # 6: stride 32
  - [-1, 1, CFM, *fusion] # 7

# The head reads the sum of the streams at strides 4 to 32, and adds a fifth level.
head:
  - - [{n: 0, s: 1}, 3, 5, 7]
    - 1
    - OrientedRCNN
    - - width: {n: 48, s: 256}
        norm: {n: true, s: false}
        hidden: {n: 192, s: 1024}
        bin_samples: {n: 1, s: 2}
        training_proposals: {n: 300, s: 2000}
        fit_anchors: {n: true, s: false}
        background_iou: {n: 0.4, s: 0.3}
        object_iou: {n: 0.5, s: 0.7}
        focal: {n: true, s: false}
        region_samples: {n: 128, s: 512}

# Training options for this model. Options given to `train` override them.
# Scale s has the paper's, which fine-tune ImageNet weights. Scale n learns from scratch.
recipe:
  optimizer: {n: Muon, s: AdamW}
  lr0: {n: 0.006, s: 0.0002}
  lrf: 0.02
  cos_lr: {n: false, s: true}
  momentum: 0.9
  weight_decay: 0.05
  warmup_epochs: {n: 0.3, s: 1}
  cls: {n: 2, s: 1}
  box: {n: 0.7, s: 1}
  degrees: {n: 0, s: 10}
  tir_invert: {n: 0.25, s: 0}
