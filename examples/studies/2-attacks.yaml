title: Feature visualisation against GMI
data: ../data/stl10  # train/<class>/ and test/<class>/; or pass --data
train: true
size: 96
epochs: 100
trials: 30
zero_shot: openai/clip-vit-base-patch32
text_judge: facebook/bart-large-mnli
evaluator: inception-v3
captioner: Salesforce/blip2-opt-2.7b
arch: vgg16
per_class: 10
prior_steps: 50000
out: results/2-attacks
grid:
  attack:
    FV:
      attack: fv-gan
      prior: ../data/upconvGAN_fc6.pt  # the ImageNet generator that lucent downloads
    GMI A: {attack: gmi-a}
    GMI B: {attack: gmi-b}
    GMI C: {attack: gmi-c}
