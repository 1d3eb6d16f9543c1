augmentation:
  intensity: 0
  rotation: 0
  shift: 0
  zoom: 0
network:
  encoder: null
  widths:
  - 4
  - 6
training:
  batch: 4
  head_rate: 2
  learning_rate: 0.02
  precision: fp32
