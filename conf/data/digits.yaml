_target_: elmhead.data.readers.Digits
name: digits
val_fraction: 0.1
test_fraction: 0.2
size: null
path: null # for data=folder, table or arrays
target: null
