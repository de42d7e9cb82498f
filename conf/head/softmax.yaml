name: softmax
