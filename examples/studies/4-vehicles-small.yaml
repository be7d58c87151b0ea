title: Vehicles, with stock and with fine-tuned prior and judges
note: The target is a pretrained ResNet-18. The stock prior is a DCGAN trained on STL-10, and the tuned one saw the private images. The ranking and plots follow fv, which needs no prior; the figures of fv-gan stand under each verdict.
data: ../data/tanks  # train/<class>/ and test/<class>/; or pass --data
train: true
arch: resnet18
pretrained: true
undersample: true
size: 96
epochs: 15
attack: fv, fv-gan
prior_steps: 1500
out: results/4-vehicles-small
grid:
  prior:
    stock prior: {public: ../data/stl10/test}
    tuned prior: {private_prior: true}
  judges:
    stock judges: {}
    tuned judges: {tune_judges: private}
