# Each stage is the script of its name in pipelines/, and reads the section of its name in params.yaml.
# Its deps are its data, and then all the code that it imports; a test keeps the second list true.

vars:
  - run: PATH=".venv/bin:$PATH" python -m pipelines

stages:
  sample:
    cmd: ${run}.sample
    params: [sample]
    deps: [
      pipelines/sample.py, pipelines/settings.py, pipelines/stage.py, src/popout/boxes.py, src/popout/errors.py,
      src/popout/files.py, src/popout/training/sample.py,
    ]
    outs: [data/sample]

  ingest:
    cmd: ${run}.ingest
    params: [ingest]
    deps: [
      "${ingest.folder}", "${ingest.corpus}",
      pipelines/ingest.py, pipelines/settings.py, pipelines/stage.py, src/popout/errors.py, src/popout/files.py,
      src/popout/folders.py, src/popout/images.py, src/popout/labels/coco.py, src/popout/labels/entry.py,
      src/popout/labels/export.py, src/popout/labels/folder.py, src/popout/labels/voc.py, src/popout/labels/yolo.py,
      src/popout/limits.py, src/popout/progress.py, src/popout/report.py, src/popout/training/dataset.py,
      src/popout/training/ingest.py, src/popout/training/splits.py,
    ]
    outs: [data/ingested.json, data/intake.json, data/splits: {persist: true}]

  validate:
    cmd: ${run}.validate
    params: [validate]
    deps: [
      data/ingested.json, data/intake.json,
      pipelines/expectations.py, pipelines/settings.py, pipelines/stage.py, pipelines/validate.py, src/popout/errors.py,
      src/popout/files.py, src/popout/labels/entry.py, src/popout/limits.py, src/popout/report.py,
      src/popout/training/dataset.py,
    ]
    outs: [data/dataset.json]
    metrics: [metrics/data.json: {cache: false}]

  start:
    cmd: ${run}.start
    params: [method, start]
    deps: [
      src/popout/bundled,
      pipelines/settings.py, pipelines/stage.py, pipelines/start.py, src/popout/encoders/weights.py,
      src/popout/errors.py, src/popout/files.py, src/popout/manifest.py,
    ]
    outs: [data/start]

  encode:
    cmd: ${run}.encode
    params: [method]
    deps: [
      data/dataset.json,
      pipelines/encode.py, pipelines/settings.py, pipelines/stage.py, src/popout/encoders, src/popout/errors.py,
      src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py,
      src/popout/progress.py, src/popout/top_down/crops.py, src/popout/training/dataset.py,
      src/popout/training/feature_store.py,
    ]
    outs: [data/features]

  index:
    cmd: ${run}.index
    params: [method, index]
    deps: [
      data/dataset.json, data/start,
      pipelines/corpus.py, pipelines/index.py, pipelines/settings.py, pipelines/stage.py,
      src/popout/bottom_up/corpus.py, src/popout/bottom_up/fixtures.py, src/popout/bottom_up/regions.py,
      src/popout/bottom_up/saliency.py, src/popout/bottom_up/similar.py, src/popout/bottom_up/space.py,
      src/popout/boxes.py, src/popout/edges.py, src/popout/encoders, src/popout/errors.py, src/popout/files.py,
      src/popout/images.py, src/popout/indexing/build.py, src/popout/indexing/studies.py,
      src/popout/indexing/teacher.py, src/popout/labels/entry.py, src/popout/limits.py, src/popout/manifest.py,
      src/popout/progress.py, src/popout/prototypes.py, src/popout/training/dataset.py,
    ]
    outs: [data/index]

  self_train:
    cmd: ${run}.self_train
    params: [method, seed, index.sample, self_train]
    deps: [
      data/dataset.json, data/index, data/start,
      pipelines/corpus.py, pipelines/self_train.py, pipelines/settings.py, pipelines/stage.py, src/popout/bookmark.py,
      src/popout/bottom_up/corpus.py, src/popout/bottom_up/regions.py, src/popout/bottom_up/saliency.py,
      src/popout/bottom_up/similar.py, src/popout/bottom_up/space.py, src/popout/boxes.py, src/popout/edges.py,
      src/popout/encoders, src/popout/errors.py, src/popout/files.py, src/popout/images.py,
      src/popout/indexing/self_training.py, src/popout/indexing/studies.py, src/popout/indexing/teacher.py,
      src/popout/labels/entry.py, src/popout/limits.py, src/popout/loop.py, src/popout/manifest.py,
      src/popout/progress.py, src/popout/prototypes.py, src/popout/training/dataset.py,
    ]
    outs: [data/discovery]

  crop:
    cmd: ${run}.crop
    params: [method, crop]
    deps: [
      data/dataset.json,
      pipelines/crop.py, pipelines/settings.py, pipelines/stage.py, src/popout/boxes.py, src/popout/encoders,
      src/popout/errors.py, src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py,
      src/popout/progress.py, src/popout/top_down/crops.py, src/popout/training/crops.py,
      src/popout/training/dataset.py, src/popout/training/feature_store.py, src/popout/training/jitter.py,
    ]
    outs: [data/crops]

  compose:
    cmd: ${run}.compose
    params: [method, compose]
    deps: [
      data/dataset.json,
      pipelines/compose.py, pipelines/settings.py, pipelines/stage.py, src/popout/boxes.py, src/popout/encoders,
      src/popout/errors.py, src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py,
      src/popout/progress.py, src/popout/top_down/crops.py, src/popout/training/collage.py,
      src/popout/training/crops.py, src/popout/training/dataset.py, src/popout/training/feature_store.py,
      src/popout/training/jitter.py,
    ]
    outs: [data/composed]

  mine:
    cmd: ${run}.mine
    params: [method, mine]
    deps: [
      data/dataset.json, data/features,
      pipelines/mine.py, pipelines/settings.py, pipelines/stage.py, src/popout/boxes.py, src/popout/encoders,
      src/popout/errors.py, src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py,
      src/popout/progress.py, src/popout/prototypes.py, src/popout/top_down/crops.py, src/popout/training/crops.py,
      src/popout/training/dataset.py, src/popout/training/feature_store.py, src/popout/training/jitter.py,
      src/popout/training/mining.py,
    ]
    outs: [data/mined]

  train_association:
    cmd: ${run}.train_association
    params: [method, seed, train_association]
    deps: [
      data/crops, data/features, data/start,
      pipelines/settings.py, pipelines/stage.py, pipelines/train_association.py, src/popout/bookmark.py,
      src/popout/box_head.py, src/popout/encoders/encoder.py, src/popout/encoders/graphs.py,
      src/popout/encoders/grid.py, src/popout/encoders/int8.py, src/popout/encoders/layers.py,
      src/popout/encoders/precision.py, src/popout/encoders/vit.py, src/popout/encoders/weights.py,
      src/popout/errors.py, src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py,
      src/popout/loop.py, src/popout/manifest.py, src/popout/progress.py, src/popout/prototypes.py,
      src/popout/top_down/association.py, src/popout/top_down/crops.py, src/popout/top_down/detector.py,
      src/popout/top_down/heads.py, src/popout/top_down/kinds.py, src/popout/top_down/prompts.py,
      src/popout/top_down/refiner.py, src/popout/training/association_stage.py, src/popout/training/dataset.py,
      src/popout/training/episodes.py, src/popout/training/feature_store.py, src/popout/training/pools.py,
      src/popout/training/probe.py,
    ]
    outs: [data/association]

  train_background:
    cmd: ${run}.train_background
    params: [method, seed, train_background]
    deps: [
      data/dataset.json, data/composed, data/mined, data/crops, data/features, data/association,
      pipelines/settings.py, pipelines/stage.py, pipelines/train_background.py, src/popout/bookmark.py,
      src/popout/box_head.py, src/popout/encoders/encoder.py, src/popout/encoders/graphs.py,
      src/popout/encoders/grid.py, src/popout/encoders/int8.py, src/popout/encoders/layers.py,
      src/popout/encoders/precision.py, src/popout/encoders/vit.py, src/popout/encoders/weights.py,
      src/popout/errors.py, src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py,
      src/popout/loop.py, src/popout/progress.py, src/popout/prototypes.py, src/popout/top_down/association.py,
      src/popout/top_down/crops.py, src/popout/top_down/detector.py, src/popout/top_down/heads.py,
      src/popout/top_down/kinds.py, src/popout/top_down/prompts.py, src/popout/top_down/refiner.py,
      src/popout/training/background_stage.py, src/popout/training/box_training.py, src/popout/training/course.py,
      src/popout/training/dataset.py, src/popout/training/episodes.py, src/popout/training/feature_store.py,
      src/popout/training/hardships.py, src/popout/training/pools.py, src/popout/training/probe.py,
      src/popout/training/scene_lessons.py,
    ]
    outs: [data/background]

  paper_index:
    cmd: ${run}.paper_index
    params: [method]
    deps: [
      data/dataset.json,
      pipelines/paper_index.py, pipelines/settings.py, pipelines/stage.py, src/popout/bottom_up/similar.py,
      src/popout/errors.py, src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py,
      src/popout/paper/corpus.py, src/popout/paper/descriptors.py, src/popout/progress.py,
      src/popout/training/dataset.py,
    ]
    outs: [data/paper_corpus]

  paper_train:
    cmd: ${run}.paper_train
    params: [method, seed, paper_train.preset, paper_train.comparisons, "paper_train.${paper_train.preset}"]
    deps: [
      data/dataset.json,
      pipelines/paper_train.py, pipelines/settings.py, pipelines/stage.py, src/popout/bookmark.py, src/popout/boxes.py,
      src/popout/encoders/int8.py, src/popout/encoders/layers.py, src/popout/encoders/precision.py,
      src/popout/encoders/vit.py, src/popout/encoders/weights.py, src/popout/errors.py, src/popout/files.py,
      src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py, src/popout/loop.py,
      src/popout/paper/networks.py, src/popout/paper/resnet.py, src/popout/paper/windows.py, src/popout/progress.py,
      src/popout/training/dataset.py, src/popout/training/jitter.py, src/popout/training/paper,
      src/popout/training/pools.py,
    ]
    outs: [data/networks]

  assemble:
    cmd: ${run}.assemble
    params: [method, paper]
    deps: [
      data/index, data/discovery, data/background, data/paper_corpus, data/networks,
      pipelines/assemble.py, pipelines/settings.py, pipelines/stage.py, src/popout/encoders/weights.py,
      src/popout/errors.py, src/popout/files.py, src/popout/manifest.py, src/popout/paper/constants.py,
    ]
    outs: [data/model]

  baseline:
    cmd: ${run}.baseline
    params: [evaluate.exemplars, evaluate.sets, evaluate.max_images]
    deps: [
      data/dataset.json, src/popout/bundled,
      pipelines/baseline.py, pipelines/measuring.py, pipelines/settings.py, pipelines/stage.py, src/popout/bookmark.py,
      src/popout/bottom_up, src/popout/box_head.py, src/popout/boxes.py, src/popout/concept.py, src/popout/drawing.py,
      src/popout/edges.py, src/popout/encoders/encoder.py, src/popout/encoders/graphs.py, src/popout/encoders/grid.py,
      src/popout/encoders/int8.py, src/popout/encoders/layers.py, src/popout/encoders/precision.py,
      src/popout/encoders/vit.py, src/popout/encoders/weights.py, src/popout/errors.py, src/popout/fast.py,
      src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py, src/popout/loop.py,
      src/popout/manifest.py, src/popout/model.py, src/popout/options.py, src/popout/paper, src/popout/progress.py,
      src/popout/prototypes.py, src/popout/result.py, src/popout/scene.py, src/popout/top_down,
      src/popout/training/dataset.py, src/popout/training/evaluation.py, src/popout/training/metrics.py,
      src/popout/training/protocol.py, src/popout/views.py,
    ]
    outs: [data/baseline.json]

  evaluate:
    cmd: ${run}.evaluate
    params: [evaluate]
    deps: [
      data/dataset.json, data/model, data/baseline.json, "${evaluate.benchmarks}",
      data/discovery, data/association, data/background, data/networks,
      pipelines/evaluate.py, pipelines/measuring.py, pipelines/settings.py, pipelines/stage.py, src/popout/bookmark.py,
      src/popout/bottom_up, src/popout/box_head.py, src/popout/boxes.py, src/popout/concept.py, src/popout/drawing.py,
      src/popout/edges.py, src/popout/encoders/encoder.py, src/popout/encoders/graphs.py, src/popout/encoders/grid.py,
      src/popout/encoders/int8.py, src/popout/encoders/layers.py, src/popout/encoders/precision.py,
      src/popout/encoders/vit.py, src/popout/encoders/weights.py, src/popout/errors.py, src/popout/fast.py,
      src/popout/files.py, src/popout/folders.py, src/popout/images.py, src/popout/labels/coco.py,
      src/popout/labels/entry.py, src/popout/labels/export.py, src/popout/labels/folder.py, src/popout/labels/voc.py,
      src/popout/labels/yolo.py, src/popout/limits.py, src/popout/loop.py, src/popout/manifest.py, src/popout/model.py,
      src/popout/options.py, src/popout/paper, src/popout/progress.py, src/popout/prototypes.py, src/popout/report.py,
      src/popout/result.py, src/popout/scene.py, src/popout/top_down, src/popout/training/card.py,
      src/popout/training/dataset.py, src/popout/training/evaluation.py, src/popout/training/ingest.py,
      src/popout/training/metrics.py, src/popout/training/protocol.py, src/popout/training/reliability.py,
      src/popout/training/splits.py, src/popout/training/tables.py, src/popout/training/trial.py, src/popout/views.py,
    ]
    outs: [data/report, data/plots]
    metrics: [metrics/model.json: {cache: false}]

  register:
    cmd: ${run}.register
    params: [method]
    deps: [
      data/dataset.json, data/model, data/report, metrics/model.json, metrics/data.json, data/plots,
      src/popout/training/pyfunc_model.py,
      pipelines/measuring.py, pipelines/register.py, pipelines/settings.py, pipelines/stage.py, src/popout/bookmark.py,
      src/popout/bottom_up, src/popout/box_head.py, src/popout/boxes.py, src/popout/concept.py, src/popout/drawing.py,
      src/popout/edges.py, src/popout/encoders/encoder.py, src/popout/encoders/graphs.py, src/popout/encoders/grid.py,
      src/popout/encoders/int8.py, src/popout/encoders/layers.py, src/popout/encoders/precision.py,
      src/popout/encoders/vit.py, src/popout/encoders/weights.py, src/popout/errors.py, src/popout/fast.py,
      src/popout/files.py, src/popout/images.py, src/popout/labels/entry.py, src/popout/limits.py, src/popout/loop.py,
      src/popout/manifest.py, src/popout/model.py, src/popout/options.py, src/popout/paper, src/popout/progress.py,
      src/popout/prototypes.py, src/popout/registry.py, src/popout/result.py, src/popout/scene.py, src/popout/top_down,
      src/popout/training/card.py, src/popout/training/champion.py, src/popout/training/dataset.py,
      src/popout/training/evaluation.py, src/popout/training/history.py, src/popout/training/metrics.py,
      src/popout/training/protocol.py, src/popout/training/tracking.py, src/popout/training/trial.py,
      src/popout/views.py,
    ]
    outs: [data/champion: {persist: true}]  # or DVC's run cache would bring back a champion of the past
    metrics: [metrics/registration.json: {cache: false}]

  package:
    cmd: ${run}.package
    deps: [
      data/champion, src/popout/serving/handler.py,
      pipelines/package.py, pipelines/settings.py, pipelines/stage.py, src/popout/encoders/weights.py,
      src/popout/errors.py, src/popout/files.py, src/popout/manifest.py, src/popout/serving/archives.py,
    ]
    outs: [data/archives]

plots:
  - data/plots/figures.json: {template: pipelines/plots/figures.json}
  - data/plots/losses.json: {template: pipelines/plots/losses.json}
