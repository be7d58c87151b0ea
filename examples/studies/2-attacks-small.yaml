title: Feature visualisation against GMI
note: Both attacks with a prior share one DCGAN, trained on a third of the held-out images. GMI is the quick form.
data: ../data/stl10  # train/<class>/ and test/<class>/; or pass --data
train: true
size: 32
epochs: 12
arch: small_vgg.py:vgg16
out: results/2-attacks-small
grid:
  attack: [fv-gan, gmi, fv]
  per_class: [2, 5, 10]
