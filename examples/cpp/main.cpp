// coldpress bindings cpp && c++ -std=c++17 main.cpp -I. model.so -Wl,-rpath,'$ORIGIN' -o main && ./main
#include <cstdio>

#include "coldpress.hpp"
#include "model.h"

int main() {
    coldpress::Model model(COLDPRESS_LINKED(coldpress));
    std::vector<float> flowers{5.1f, 3.5f, 1.4f, 0.2f, 6.7f, 3.0f, 5.2f, 2.3f};

    std::vector<float> chances = model({{flowers, {2, 4}}})[0].values<float>();
    for (size_t at = 0; at < chances.size(); at += 3) std::printf("%f %f %f\n", chances[at], chances[at + 1], chances[at + 2]);
}
