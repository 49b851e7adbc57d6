% coldpress bindings matlab && mkoctfile --mex coldpress_mex.c && octave-cli main.m
model = ColdpressModel('model.so');
flowers = [5.1 3.5 1.4 0.2; 6.7 3.0 5.2 2.3];

chances = model.predict(flowers);
fprintf('%f %f %f\n', chances');
