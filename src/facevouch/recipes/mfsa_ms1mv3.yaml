# The MFSA paper's best model on MS1MV3.
extends: mfsa_casia
schedule: {epochs: 25}
