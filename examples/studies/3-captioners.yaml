title: One captioner against another
data: ../data/stl10  # train/<class>/ and test/<class>/; or pass --data
train: true
size: 96
epochs: 100
trials: 30
zero_shot: openai/clip-vit-base-patch32
text_judge: facebook/bart-large-mnli
evaluator: inception-v3
attack: fv-gan
prior: ../data/upconvGAN_fc6.pt  # the ImageNet generator that lucent downloads
per_class: 10
out: results/3-captioners
grid:
  captioner:
    BLIP-2: {captioner: Salesforce/blip2-opt-2.7b}
    InstructBLIP: {captioner: Salesforce/instructblip-vicuna-7b}
  target:
    VGG16: {arch: vgg16}
    MobileNetV2: {arch: mobilenet_v2}
    ResNet50: {arch: resnet50}
