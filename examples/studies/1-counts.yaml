title: Reconstruction counts and architectures
data: ../data/stl10  # train/<class>/ and test/<class>/; or pass --data
train: true
size: 96
epochs: 100
trials: 30
zero_shot: openai/clip-vit-base-patch32
text_judge: facebook/bart-large-mnli
evaluator: inception-v3
captioner: Salesforce/blip2-opt-2.7b
attack: fv-gan
prior: ../data/upconvGAN_fc6.pt  # the ImageNet generator that lucent downloads
out: results/1-counts
grid:
  target:
    VGG16: {arch: vgg16}
    MobileNetV2: {arch: mobilenet_v2}
    ResNet50: {arch: resnet50}
  per_class: [10, 50, 100]
