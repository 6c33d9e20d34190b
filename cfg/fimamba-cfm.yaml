# An FI-MambaNet stream per modality, Cross-modal Fusion Mamba, a feature pyramid and an anchor-free CSL head.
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
  - [-1, 1, CFM, &fusion {n: [4, 1], s: [16, 4]}] # 3: states, feed-forward ratio
  - [-1, 22, FIStage, [128, *blocks]] # 4: stride 16
  - [-1, 1, CFM, *fusion] # 5
  - [-1, 4, FIStage, [256, *blocks]] # 6: stride 32
  - [-1, 1, CFM, *fusion] # 7

# A row that names a backbone row gets the sum of the streams.
head:
  - [-1, 1, SPPF, [&wide {n: 128, s: 256}, 5]] # 8
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 5], 1, Concat, [1]]
  - [-1, 1, Conv, [128, 1]]
  - [-1, 2, Residual, []] # 12
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 3], 1, Concat, [1]]
  - [-1, 1, Conv, [{n: 64, s: 96}, 1]]
  - [-1, 3, Residual, []] # 16: stride 8
  - [-1, 1, Conv, [64, 3, 2]]
  - [[-1, 12], 1, Concat, [1]]
  - [-1, 1, Conv, [128, 1]]
  - [-1, 2, Residual, []] # 20: stride 16
  - [-1, 1, Conv, [128, 3, 2]]
  - [[-1, 8], 1, Concat, [1]]
  - [-1, 1, Conv, [*wide, 1]]
  - [-1, 2, Residual, []] # 24: stride 32
  - [[16, 20, 24], 1, FreeHead, [36]] # angle bins

# Training options for this model. Options given to `train` override them.
recipe:
  optimizer: AdamW
  lr0: {n: 0.004, s: 0.0002} # The paper's 0.0002 fine-tunes ImageNet weights. Scale n learns from scratch.
  lrf: 0.02
  cos_lr: true
  momentum: 0.9
  weight_decay: 0.05
  warmup_epochs: 1
  box: 2.0
  cls: 1.0
  angle: 0.3
  csl_sigma: 6
