name: short
train: {steps: 80}
instruct: {epochs: 0.1}
export: {gguf: false}
