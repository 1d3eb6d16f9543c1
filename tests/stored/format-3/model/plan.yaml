# The settings of this training run. Editing this file doesn't change the trained model.
# To train with changes, copy it, keep the lines you want fixed, and pass it as --config.
format: 1
data:
  images: null
  masks: null
  raters: null
  ignore: []
  labels: null
  threshold: null
  fill_gaps: false
input:
  ndim: 2
  channels: 1
  size: null
  spacing: null
  longest: null
  scale: 1.0
  normalisation: fixed
  clip: null
  mean: [76.885]
  std: [36.46]
  position: false
  slices: null
  context: 0
network:
  name: unet
  encoder: null
  pretrained: true
  weights: null
  widths: [6, 8]
  strides:
  - [2, 2]
method: {name: tms, evidence: exp, loss: likelihood, kl_weight: 0.02, kl_ramp: 0.5,
  dice_weight: 0.5, revival_weight: 0.0, presence: false, fusion: pooled, sampling: levels,
  members: null, draws: null, dropout: null, latent: null, extra_weight: null, targets: null}
training:
  epochs: 40
  minutes: null
  batch: 8
  patch: [32, 32]
  tile: [32, 32]
  tile_share: 0.0
  foreground_share: 0.5
  slots: by-size
  optimiser: adamw
  learning_rate: 0.02
  head_rate: 2.0
  weight_decay: 0.05
  clip_gradient: 1.0
  schedule: linear
  select: soft_dice
  precision: fp32
  predict_bf16: null
  seed: 0
  folds: null
  start: null
  ship: null
augmentation:
  flips: [0, 1]
  plane: [0, 1]
  transpose: true
  rotation: 0.0
  zoom: 0.0
  shift: 0.0
  intensity: 0.0
trust: {calibrate: true, clean_up: true, lesions: null, order: expected_dice, patch_side: 10,
  false_alarms: 0.05, max_miss: 0.1, min_dice: 0.8, measure: soft}
