name: unextended
tokenizer: {extend: 0}
