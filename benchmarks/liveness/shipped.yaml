# The default recipe, with the text of the shipped model's card.
extends: default_liveness
name: facevouch-liveness-5
training_data: >-
  424 live, screen and print samples from 45 public webcam sources; 200 phone videos of 10 people of FAPA, half
  of them replays; webcam clips of two more sources; selfies of 94 people of COMASK20, with and without
  masks; and 1,342 LFW photos as further live faces. Paper masks, and more prints and screens, are synthesised
  from the live ones. The texture stream is distilled from MiniFASNet on LFW photos. No real paper masks, and
  no 3D masks.
terms: >-
  Not cleared for commercial use: most of the training data was published for anti-spoofing research
  with no terms stated. COMASK20 has no licence and was collected for research (H. Vu, M. Nguyen and C. Pham,
  Applied Intelligence, 2021). The DINOv2 base and MiniFASNet are Apache-2.0.
