title: One captioner against another
note: Two sizes of SmolVLM stand in for BLIP-2 and InstructBLIP.
data: ../data/stl10  # train/<class>/ and test/<class>/; or pass --data
train: true
size: 32
epochs: 12
attack: fv-gan
per_class: 5
out: results/3-captioners-small
grid:
  captioner:
    SmolVLM-256M: {captioner: HuggingFaceTB/SmolVLM-256M-Instruct}
    SmolVLM-500M: {captioner: HuggingFaceTB/SmolVLM-500M-Instruct}
  target:
    VGG16: {arch: "small_vgg.py:vgg16"}
    MobileNetV2: {arch: mobilenet_v2}
    ResNet50: {arch: resnet50}
