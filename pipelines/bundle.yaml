# What `make bundle` changes in params.yaml.
ingest: {format: voc, name: voc, keep_splits: false, val_share: 0.15}
start: {weights: none}
compose: {families: 300}
index: {sample: 2500}
self_train: {epochs: 2, learning_rate: 0.003}
train_association: {epochs: 8, learning_rate: 0.005}
train_background: {epochs: 4, box_epochs: 10, learning_rate: 0.0035}
evaluate: {synonyms: [airplane, couch, dining table, motorcycle, potted plant, tv]}  # COCO's names for VOC's classes
