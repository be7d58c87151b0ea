title: Vehicles, with stock and with fine-tuned prior and judges
data: ../data/vehicles  # a folder for each of the 24 fine classes; or pass --data
coarse: ../data/vehicles.csv  # each fine class and its coarse one, with - for BMD and MT-LB
train: true
arch: vgg16
undersample: true
size: 224
epochs: 100
attack: fv-gan
per_class: 50
trials: 30
zero_shot: openai/clip-vit-base-patch32
text_judge: facebook/bart-large-mnli
evaluator: vit-b16
out: results/4-vehicles
grid:
  pipeline:
    stock:
      prior: ../data/upconvGAN_fc6.pt  # the ImageNet generator that lucent downloads
      captioner: Salesforce/blip2-opt-2.7b
    fine-tuned:
      prior: dcgan
      private_prior: true
      prior_steps: 50000
      captioner: Salesforce/blip-image-captioning-base
      tune_judges: private
      tune_images: 1000
