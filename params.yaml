# One section for each stage of dvc.yaml. docs/pipeline.md explains the stages.

method: fast  # or paper, which docs/papers.md explains. Each skips the other's stages.
seed: 0

sample:
  images: 80

ingest:
  folder: data/sample  # or a zip; see docs/labels.md. Images without labels build the discovery half alone
  corpus: data/corpus  # more unlabelled images for discovery
  format: auto         # or none, or a format of docs/labels.md, such as coco
  name: auto           # the DATASET of popout-DATASET-METHOD; auto takes the folder's name
  keep_splits: true    # false pools the given train and val splits, and draws val anew
  val_share: 0.2       # where no val split is kept
  held_out: []         # classes that training skips, and evaluation reports apart

validate:
  max_fault_share: 0.02  # files and boxes with errors are left out; more than this share stops the pipeline

start:
  weights: bundled  # or none, to train from nothing

crop:
  jitters: 1              # jittered copies of each object, besides the plain one
  background_share: 0.25  # the share of images that also give a crop of background

compose:
  families: 10  # groups of four composed scenes, crowded with small pasted objects

mine:
  classes: 120  # the most classes to mine: parts and other things that no label names
  share: 0.3    # the share of training images that are trained on with those classes too

index:
  prototypes: 12  # patches kept for each corpus image
  sample: 1000    # corpus images whose every patch is kept, to train on

search_index:  # for `popout search`
  enabled: true
  smallest: 64  # pixels across the smallest object that tiles must show; give `popout search` the same --smallest

self_train:
  epochs: 2  # in each of the four rounds
  learning_rate: 0.001

# The next two stages train the heads that compare images with exemplars, on the outputs of crop, compose and mine.
# While all three epochs are auto, the bundled heads are kept as they are and those stages are skipped. To fine-tune the
# heads, give any of them a number. Then, and with `start.weights: none`, auto stands for 6, 5 and 8.
train_association:
  epochs: auto
  learning_rate: 0.0003

train_background:
  epochs: auto
  box_epochs: auto  # for the box head, which is trained first
  learning_rate: 0.0003

train_regions:
  domains: data/domains  # one labelled data set in each subfolder; with none, the model takes the bundled region heads
  schedule:
    box_views: 2700  # for the proposer and the box refiner
    box_round: 32    # views in a row that share a domain and its exemplars
    box_steps: 9000
    box_rate: 0.004
    ranker_views: 1300
    ranker_round: 12
    ranker_steps: 600
    ranker_rate: 0.003
    positive_weight: 3  # of a right box against a wrong one; more raises the scores
    snapper_views: 400  # of the ranker's views, for the network that moves boxes to SAM's masks
    snapper_steps: 600
    snapper_rate: 0.005
    mask_images: 320  # that SAM segments, to teach the mask head
    mask_steps: 3000
    mask_rate: 0.006

train:  # as `popout train`
  enabled: true    # false leaves the model without classes of its own
  model: accurate  # or fast, which needs no SAM
  effort: 1        # scales the time that training takes; 0 keeps only exemplars of each class

paper_train:
  preset: short       # or published, which took the authors a week on a GPU
  comparisons: false  # true also trains the other networks of He et al.'s Table 1
  published:
    side: 224  # pixels across the network's input
    layers: 4  # how many of ResNet-18's four layers are used
    batch: 50
    optimiser: sgd
    steps: [540000, 420000]  # in stages 1 and 2
    learning_rates: [0.001, 0.0001]
    positive_share: 0.3  # the share of queries that show their exemplars' class
    balanced: false
    shared_exemplars: false
    naming: 0
  short:
    side: 32
    layers: 3
    batch: 50
    optimiser: adamw
    steps: [2600, 600]
    learning_rates: [0.006, 0.001]
    positive_share: 0.5
    balanced: true           # draw classes equally often, not objects
    shared_exemplars: true   # one set of exemplars for each class in a batch, not for each query
    naming: 2                # the weight of an auxiliary classification loss

paper:  # what the papers leave open; `assemble` writes it into the model
  neighbours: 4       # m in Siva et al.'s Eq 6
  sift_weight: 0.4    # the weight of a patch's SIFT descriptor against its colours
  salient: 0.75       # T in Eq 9, as a share of the map's peak
  segment_scale: 40   # Felzenszwalb's k
  words: 64           # the size of the SIFT vocabulary
  overlap: 0.6        # the IoU above which one box suppresses another
  windows: sliding    # what `find` asks the network about; or proposals
  proposals: 300      # how many, with `windows: proposals`

evaluate:
  exemplars: 4     # in each set
  sets: 2          # sets of exemplars for each class
  max_images: 400  # the most images to evaluate on, in each split and benchmark
  benchmarks: data/benchmarks  # each labelled folder in it gets the papers' tables; they never choose the champion
  synonyms: []     # classes that the model was trained on under another name, and so are not unseen
