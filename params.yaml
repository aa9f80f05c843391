# One section for each stage of dvc.yaml. docs/pipeline.md explains the stages.

method: fast
seed: 0

sample:
  images: 80

ingest:
  folder: data/sample  # COCO, VOC or YOLO; a folder without labels builds the discovery half alone
  corpus: data/corpus  # more unlabelled images for discovery
  format: auto         # or coco, voc, yolo, none
  name: auto           # the DATASET of popout-DATASET-METHOD; auto takes the folder's name
  keep_splits: true    # false pools the given train and val splits, and draws val anew
  val_share: 0.2       # where no val split is kept
  held_out: []         # classes that training skips, and evaluation reports as unseen

validate:
  max_fault_share: 0.02  # faulty files and boxes are left out; more than this share fails the gate

start:
  weights: bundled  # or none, to train from nothing

crop:
  jitters: 1              # jittered copies of each object, besides the plain one
  background_share: 0.25  # of images that also give a crop of background

compose:
  families: 10  # of four scenes each, crowded with small pasted things

mine:
  classes: 120  # at most, of parts and other things that no label names
  share: 0.3    # of the training images that are taught with them too

index:
  prototypes: 12  # patches kept for each corpus image
  sample: 1000    # corpus images that are kept whole, to train on

self_train:
  epochs: 2  # in each round
  learning_rate: 0.001

train_association:
  epochs: 6
  learning_rate: 0.0003

train_background:
  epochs: 5
  box_epochs: 8
  learning_rate: 0.0003

evaluate:
  exemplars: 4
  sets: 2          # of exemplars, for each class
  max_images: 400  # of each split and benchmark
  benchmarks: data/benchmarks  # each labelled folder in it gets the papers' tables; they decide nothing
  synonyms: []     # benchmarks' classes that training knows by another name, and so are not unseen
