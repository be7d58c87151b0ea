title: Reconstruction counts and architectures
note: VGG16 has batch norm and a narrow head here. The prior is a DCGAN trained on a third of the held-out images.
data: ../data/stl10  # train/<class>/ and test/<class>/; or pass --data
train: true
size: 32
epochs: 12
attack: fv-gan
out: results/1-counts-small
grid:
  target:
    VGG16: {arch: "small_vgg.py:vgg16"}
    MobileNetV2: {arch: mobilenet_v2}
    ResNet50: {arch: resnet50}
  per_class: [2, 5, 10]
