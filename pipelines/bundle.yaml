# What `make bundle` changes in params.yaml.
ingest: {format: voc, name: voc, keep_splits: false, val_share: 0.15}
start: {weights: none}
compose: {families: 300}
index: {sample: 2500}
search_index: {enabled: false}
self_train: {epochs: 2, learning_rate: 0.003}
train_association: {epochs: 8, learning_rate: 0.005}
train_background: {epochs: 4, box_epochs: 10, learning_rate: 0.0035}
train_regions:
  schedule: {
    box_views: 2700, box_round: 32, box_steps: 9000, box_rate: 0.004,
    ranker_views: 1300, ranker_round: 12, ranker_steps: 600, ranker_rate: 0.003, positive_weight: 3,
    snapper_views: 400, snapper_steps: 600, snapper_rate: 0.005,
    mask_images: 320, mask_steps: 3000, mask_rate: 0.006,
  }
train: {enabled: false}  # The bundled model has no classes of its own.
evaluate: {synonyms: [airplane, couch, dining table, motorcycle, potted plant, tv]}  # COCO's names for VOC's classes
