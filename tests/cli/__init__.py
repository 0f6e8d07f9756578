"""The command `tmva-dnn`."""
