_target_: elmhead.data.readers.Cifar
name: cifar10
path: null # the folder that has, or gets, the archive; or one with train/ and test/ class folders
val_fraction: 0.1
size: null
flip: true
