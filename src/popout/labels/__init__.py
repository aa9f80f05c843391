"""The one place where labels are read: COCO, VOC and YOLO folders."""
