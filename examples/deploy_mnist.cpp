// Reads digits of 28x28 bytes from standard input, and prints each one's class and logits.
//
//   python examples/deploy_mnist.py build/lenet && cd build/lenet
//   c++ -O2 ../../examples/deploy_mnist.cpp -I. -L. -llenet -Wl,-rpath,'$ORIGIN' -o classify
//   ./classify lenet.weights < digits.bin
#include <algorithm>
#include <cstdio>
#include <memory>
#include <vector>

#include "lenet.h"

static int report_failure() {
  std::fprintf(stderr, "%s\n", lenet_last_error());
  return 1;
}

int main(int count, char **arguments) {
  if (count != 2) {
    std::fprintf(stderr, "usage: %s WEIGHTS < DIGITS\n", arguments[0]);
    return 2;
  }
  const std::unique_ptr<lenet_handle, decltype(&lenet_destroy)> model(
      lenet_create(arguments[1], /*threads=*/0), lenet_destroy);
  if (!model) return report_failure();

  std::vector<float> image(lenet_input(0)->bytes / sizeof(float));
  std::vector<float> logits(lenet_output(0)->bytes / sizeof(float));
  const lenet_source input{image.data(), image.size() * sizeof(float)};
  const lenet_destination output{logits.data(), logits.size() * sizeof(float)};

  std::vector<unsigned char> pixels(image.size());
  while (std::fread(pixels.data(), pixels.size(), 1, stdin) == 1) {
    std::transform(pixels.begin(), pixels.end(), image.begin(), [](int x) { return x / 255.f; });
    if (lenet_run(model.get(), &input, 1, &output, 1) != 0) return report_failure();
    std::printf("%td", std::max_element(logits.begin(), logits.end()) - logits.begin());
    for (float logit : logits) std::printf(" %.9g", logit);
    std::printf("\n");
  }
}
