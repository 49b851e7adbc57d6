# coldpress bindings python && python main.py
from coldpress_library import Library

with Library("model.so") as model:
    chances = model([[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]])

for row in chances:
    print(*(f"{chance:.6f}" for chance in row))
