# The pipeline's stages, in order. Each is the script of its name in pipelines/, and reads the section of its name in
# params.yaml. Its deps are its data, then its scripts, then the packages that they import, which a test keeps true.
# pipelines/optional.py skips the stages that the parameters don't call for.

vars:
  - run: PATH="$PWD/.venv/bin:$PATH" python -m pipelines

stages:
  # The data

  sample:
    desc: Make the built-in data set
    cmd: ${run}.sample
    params: [sample]
    deps: [
      pipelines/sample.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/structures, src/popout/data,
    ]
    outs: [data/sample]

  ingest:
    desc: Read the images and labels, and settle the splits
    cmd: ${run}.ingest
    params: [ingest]
    deps: [
      "${ingest.folder}", "${ingest.corpus}",
      pipelines/ingest.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/structures, src/popout/io, src/popout/data,
    ]
    outs: [data/ingested.json, data/intake.json, data/unpacked, data/splits: {persist: true}]

  validate:
    desc: Check the data set, and stop if it has too many errors
    cmd: ${run}.validate
    params: [validate]
    deps: [
      data/ingested.json, data/intake.json,
      pipelines/validate.py, pipelines/expectations.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/structures, src/popout/io, src/popout/data,
    ]
    outs: [data/dataset.json]
    metrics: [metrics/data.json: {cache: false}]

  # The `fast` method

  start:
    desc: Choose the configuration and the weights that training starts from
    cmd: ${run}.start
    params: [method, start, train_association.epochs, train_background.epochs, train_background.box_epochs]
    deps: [
      pipelines/start.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/bundled,
    ]
    outs: [data/start, data/plan.json]

  encode:
    desc: Encode the labelled training images
    cmd: ${run}.optional encode
    params: [method]
    deps: [
      data/plan.json, data/dataset.json, data/start/config.json,
      pipelines/encode.py, pipelines/domains.py, pipelines/encoding.py, pipelines/optional.py, pipelines/settings.py,
      pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/data,
    ]
    outs: [data/features]

  index:
    desc: Index the corpus of unlabelled images
    cmd: ${run}.optional index
    params: [method, index]
    deps: [
      data/dataset.json, data/start,
      pipelines/index.py, pipelines/corpus.py, pipelines/domains.py, pipelines/encoding.py, pipelines/optional.py,
      pipelines/settings.py, pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/inference, src/popout/data, src/popout/training,
    ]
    outs: [data/index]

  search_index:
    desc: Index the corpus for `popout search`
    cmd: ${run}.optional search_index
    params: [method, search_index]
    deps: [
      data/dataset.json,
      pipelines/search_index.py, pipelines/domains.py, pipelines/optional.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/inference, src/popout/papers, src/popout/model.py, src/popout/data,
      src/popout/training, src/popout/annotation/cluster.py, src/popout/retrieval, src/popout/bundled,
    ]
    outs: [data/search]

  self_train:
    desc: Train the saliency head of `discover`, with no labels
    cmd: ${run}.optional self_train
    params: [method, seed, index.sample, self_train]
    deps: [
      data/dataset.json, data/index, data/start,
      pipelines/self_train.py, pipelines/corpus.py, pipelines/domains.py, pipelines/encoding.py, pipelines/optional.py,
      pipelines/settings.py, pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/inference, src/popout/data, src/popout/training,
    ]
    outs: [data/discovery]

  crop:
    desc: Encode a plain and some jittered crops of each object
    cmd: ${run}.optional crop
    params: [method, crop]
    deps: [
      data/plan.json, data/dataset.json, data/start/config.json,
      pipelines/crop.py, pipelines/domains.py, pipelines/encoding.py, pipelines/optional.py, pipelines/settings.py,
      pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/data,
    ]
    outs: [data/crops]

  compose:
    desc: Paste objects together into crowded scenes
    cmd: ${run}.optional compose
    params: [method, compose]
    deps: [
      data/plan.json, data/dataset.json, data/start/config.json,
      pipelines/compose.py, pipelines/domains.py, pipelines/encoding.py, pipelines/optional.py, pipelines/settings.py,
      pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/data,
    ]
    outs: [data/composed]

  mine:
    desc: Find classes that no label names, such as wheels
    cmd: ${run}.optional mine
    params: [method, mine]
    deps: [
      data/plan.json, data/dataset.json, data/features, data/start/config.json,
      pipelines/mine.py, pipelines/domains.py, pipelines/encoding.py, pipelines/optional.py, pipelines/settings.py,
      pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/data,
    ]
    outs: [data/mined]

  train_association:
    desc: Train the head of `identify` on crops (He et al.'s stage 1)
    cmd: ${run}.optional train_association
    params: [method, seed, train_association]
    deps: [
      data/plan.json, data/crops, data/features, data/start,
      pipelines/train_association.py, pipelines/domains.py, pipelines/optional.py, pipelines/settings.py,
      pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/data, src/popout/training,
    ]
    outs: [data/association]

  train_background:
    desc: Train the heads of `find` on whole scenes (He et al.'s stage 2)
    cmd: ${run}.optional train_background
    params: [method, seed, train_background]
    deps: [
      data/plan.json, data/dataset.json, data/composed, data/mined, data/crops, data/features, data/association,
      data/start/config.json,
      pipelines/train_background.py, pipelines/domains.py, pipelines/optional.py, pipelines/settings.py,
      pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/data, src/popout/training,
    ]
    outs: [data/background]

  train_regions:
    desc: Train the heads that propose, rank and outline regions, if further domains are given
    cmd: ${run}.optional train_regions
    params: [method, seed, train_regions]
    deps: [
      data/dataset.json, "${train_regions.domains}", data/background, data/start,
      pipelines/train_regions.py, pipelines/domains.py, pipelines/optional.py, pipelines/parts.py,
      pipelines/settings.py, pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/inference, src/popout/data, src/popout/training,
    ]
    outs: [data/regions]

  train:
    desc: Teach the model the data set's classes, as `popout train` does
    cmd: ${run}.optional train
    params: [method, seed, train]
    deps: [
      data/dataset.json, data/start, data/background, data/regions, src/popout/bundled/regions.safetensors,
      pipelines/train.py, pipelines/domains.py, pipelines/optional.py, pipelines/parts.py, pipelines/settings.py,
      pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/inference, src/popout/papers, src/popout/model.py, src/popout/data,
      src/popout/evaluation/coco.py, src/popout/evaluation/leakage.py, src/popout/evaluation/metrics.py,
      src/popout/evaluation/scores.py, src/popout/evaluation/summary.py, src/popout/training,
    ]
    outs: [data/trained]

  # The `paper` method

  paper_index:
    desc: Build Siva et al.'s corpus
    cmd: ${run}.optional paper_index
    params: [method]
    deps: [
      data/dataset.json,
      pipelines/paper_index.py, pipelines/domains.py, pipelines/optional.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/store, src/popout/papers, src/popout/data,
    ]
    outs: [data/paper_corpus]

  paper_train:
    desc: Train He et al.'s networks
    cmd: ${run}.optional paper_train
    params: [method, seed, paper_train.preset, paper_train.comparisons, "paper_train.${paper_train.preset}"]
    deps: [
      data/dataset.json,
      pipelines/paper_train.py, pipelines/domains.py, pipelines/optional.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/papers,
      src/popout/data, src/popout/training,
    ]
    outs: [data/networks]

  # The model

  assemble:
    desc: Put the trained parts together as a model
    cmd: ${run}.assemble
    params: [method, paper]
    deps: [
      data/dataset.json, data/index, data/discovery, data/background, data/regions, data/trained, data/paper_corpus,
      data/networks, data/start, src/popout/bundled/regions.safetensors,
      pipelines/assemble.py, pipelines/parts.py, pipelines/settings.py, pipelines/stage.py, pipelines/start.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/data, src/popout/evaluation/leakage.py,
    ]
    outs: [data/model]

  baseline:
    desc: Measure the bundled model on the held-out images
    cmd: ${run}.baseline
    params: [evaluate.exemplars, evaluate.sets, evaluate.max_images, evaluate.synonyms]
    deps: [
      data/dataset.json,
      pipelines/baseline.py, pipelines/measuring.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/inference, src/popout/papers, src/popout/model.py, src/popout/data,
      src/popout/evaluation, src/popout/training, src/popout/bundled,
    ]
    outs: [data/baseline.json]

  evaluate:
    desc: Measure the new model, and compare the two
    cmd: ${run}.evaluate
    params: [method, start, evaluate]
    deps: [
      data/dataset.json, data/model, data/baseline.json, "${evaluate.benchmarks}", data/discovery, data/association,
      data/background, data/regions, data/trained, data/networks,
      pipelines/evaluate.py, pipelines/measuring.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/inference, src/popout/papers, src/popout/model.py, src/popout/data,
      src/popout/evaluation, src/popout/training, src/popout/bundled,
    ]
    outs: [data/report, data/plots]
    metrics: [metrics/model.json: {cache: false}]

  register:
    desc: Record the run in MLflow, and fetch the best model so far
    cmd: ${run}.register
    params: [method]
    deps: [
      data/dataset.json, data/model, data/report, metrics/model.json, metrics/data.json, data/plots,
      pipelines/register.py, pipelines/measuring.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/backbones, src/popout/modeling,
      src/popout/store, src/popout/inference, src/popout/papers, src/popout/model.py, src/popout/data,
      src/popout/evaluation, src/popout/training, src/popout/tracking,
    ]
    outs: [data/champion: {persist: true}]  # Otherwise DVC's run cache would bring back a past champion.
    metrics: [metrics/registration.json: {cache: false}]

  package:
    desc: Build that model's TorchServe archives
    cmd: ${run}.package
    deps: [
      data/champion,
      pipelines/package.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/config.py, src/popout/structures, src/popout/io, src/popout/serving,
    ]
    outs: [data/archives]

plots:
  - data/plots/metrics.json: {template: pipelines/plots/metrics.json}
  - data/plots/losses.json: {template: pipelines/plots/losses.json}
