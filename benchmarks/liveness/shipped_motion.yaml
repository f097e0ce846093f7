# Fine-tunes the motion model of release 0.3.0: set start_from to its directory.
extends: default_motion
name: facevouch-motion-4
draws: 5700
folds: null
schedule: {steps: 3300, learning_rate: 0.003}
training_data: >-
  Live clips and photos on screens from public sources, blinks and opened mouths of 8 people of FAPA, head turns
  from Pointing'04 (N. Gourier, D. Hall and J. L. Crowley, 2004), and videos synthesised from single frames of the
  live clips. Fine-tuned from facevouch-motion-2.
terms: >-
  Not cleared for commercial use: most of the training data was published for anti-spoofing research
  with no terms stated.
