steps: 100
optimizer:
  lr: 0.01
