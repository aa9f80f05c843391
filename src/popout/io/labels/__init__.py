"""The one place where labels are read and written: COCO, VOC and YOLO folders."""
