"""Writing labels as COCO, VOC or YOLO data sets."""
