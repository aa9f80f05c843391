# Each stage is the script of its name in pipelines/, and reads the section of its name in params.yaml.
# Its deps are its data, and then all the code that it imports; a test keeps the second list true.

vars:
  - run: PATH=".venv/bin:$PATH" python -m pipelines

stages:
  sample:
    cmd: ${run}.sample
    params: [sample]
    deps: [pipelines/sample.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/sample]

  ingest:
    cmd: ${run}.ingest
    params: [ingest]
    deps: ["${ingest.folder}", "${ingest.corpus}", pipelines/ingest.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/ingested.json, data/intake.json, data/unpacked, data/splits: {persist: true}]

  validate:
    cmd: ${run}.validate
    params: [validate]
    deps: [data/ingested.json, data/intake.json, pipelines/expectations.py, pipelines/settings.py, pipelines/stage.py, pipelines/validate.py, src/popout]
    outs: [data/dataset.json]
    metrics: [metrics/data.json: {cache: false}]

  start:
    cmd: ${run}.start
    params: [method, start]
    deps: [pipelines/settings.py, pipelines/stage.py, pipelines/start.py, src/popout]
    outs: [data/start]

  encode:
    cmd: ${run}.encode
    params: [method]
    deps: [data/dataset.json, data/start/config.json, pipelines/encoding.py, pipelines/encode.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/features]

  index:
    cmd: ${run}.index
    params: [method, index]
    deps: [data/dataset.json, data/start, pipelines/encoding.py, pipelines/index.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/index]

  self_train:
    cmd: ${run}.self_train
    params: [method, seed, index.sample, self_train]
    deps: [data/dataset.json, data/index, data/start, pipelines/encoding.py, pipelines/self_train.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/discovery]

  crop:
    cmd: ${run}.crop
    params: [method, crop]
    deps: [data/dataset.json, data/start/config.json, pipelines/encoding.py, pipelines/crop.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/crops]

  compose:
    cmd: ${run}.compose
    params: [method, compose]
    deps: [data/dataset.json, data/start/config.json, pipelines/encoding.py, pipelines/compose.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/composed]

  mine:
    cmd: ${run}.mine
    params: [method, mine]
    deps: [data/dataset.json, data/features, data/start/config.json, pipelines/encoding.py, pipelines/mine.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/mined]

  train_association:
    cmd: ${run}.train_association
    params: [method, seed, train_association]
    deps: [data/crops, data/features, data/start, pipelines/settings.py, pipelines/stage.py, pipelines/encoding.py, pipelines/train_association.py, src/popout]
    outs: [data/association]

  train_background:
    cmd: ${run}.train_background
    params: [method, seed, train_background]
    deps: [data/dataset.json, data/composed, data/mined, data/crops, data/features, data/association, pipelines/settings.py, pipelines/stage.py, data/start/config.json, pipelines/encoding.py, pipelines/train_background.py, src/popout]
    outs: [data/background]

  paper_index:
    cmd: ${run}.paper_index
    params: [method]
    deps: [data/dataset.json, pipelines/paper_index.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/paper_corpus]

  paper_train:
    cmd: ${run}.paper_train
    params: [method, seed, paper_train.preset, paper_train.comparisons, "paper_train.${paper_train.preset}"]
    deps: [data/dataset.json, pipelines/paper_train.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/networks]

  assemble:
    cmd: ${run}.assemble
    params: [method, paper]
    deps: [data/index, data/discovery, data/background, data/paper_corpus, data/networks, data/start/config.json, pipelines/encoding.py, pipelines/assemble.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/model]

  baseline:
    cmd: ${run}.baseline
    params: [evaluate.exemplars, evaluate.sets, evaluate.max_images, evaluate.synonyms]
    deps: [data/dataset.json, pipelines/baseline.py, pipelines/measuring.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/baseline.json]

  evaluate:
    cmd: ${run}.evaluate
    params: [method, start, evaluate]
    deps: [data/dataset.json, data/model, data/baseline.json, "${evaluate.benchmarks}", data/discovery, data/association, data/background, data/networks, pipelines/evaluate.py, pipelines/measuring.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/report, data/plots]
    metrics: [metrics/model.json: {cache: false}]

  register:
    cmd: ${run}.register
    params: [method]
    deps: [data/dataset.json, data/model, data/report, metrics/model.json, metrics/data.json, data/plots, pipelines/measuring.py, pipelines/register.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/champion: {persist: true}]  # or DVC's run cache would bring back a champion of the past
    metrics: [metrics/registration.json: {cache: false}]

  package:
    cmd: ${run}.package
    deps: [data/champion, pipelines/package.py, pipelines/settings.py, pipelines/stage.py, src/popout]
    outs: [data/archives]

plots:
  - data/plots/figures.json: {template: pipelines/plots/figures.json}
  - data/plots/losses.json: {template: pipelines/plots/losses.json}
