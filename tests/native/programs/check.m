% `test_bindings.py` says what the libraries compute.
1;

function refused(status, words, action)
    try
        action();
    catch failure
        assert(strcmp(failure.identifier, ['coldpress:' status]) && any(strfind(failure.message, words)), failure.message);
        return
    end
    error('not refused: %s', words);
end

model = ColdpressModel('cube.so', [], 2, 'mine');
cube = 6 * (0:1)' + 3 * (0:1) + reshape(0:2, 1, 1, 3);
[rows, total, negative] = model.predict(cube, [4, 0], 2);
assert(size(model.predict(zeros(5000, 2, 3), zeros(5000, 1), 2)), [5000, 3]);
assert({rows, total, negative}, {single([406 408 410; 18 20 22]), single(66), zeros(0, 1, 'single')});
assert(model.predict(cube(1, :, :), 4, 2), single([406 408 410]));
assert(jsondecode(model.description).inputs(1).name, 'cube');

refused('badIndex', 'index 5', @() model.predict(cube, [5, 0], 2));
refused('badShape', '''cube''', @() model.predict(zeros(3, 2, 2), [4, 0], 2));
refused('badShape', 'axis 2 is 1', @() model.predict(zeros(2, 2), [4, 0], 2));
refused('badShape', '9 dimensions', @() model.predict(zeros([ones(1, 8), 2]), [4, 0], 2));
refused('badShape', '''index''', @() model.predict(cube, [], 2));
refused('badType', 'input 2', @() model.predict(cube, [0.5, 0], 2));
refused('badType', 'input 2', @() model.predict(cube, 'ab', 2));
refused('badArgument', '3 inputs', @() model.predict(cube));
refused('badArgument', 'prefix', @() ColdpressModel('cube.so'));
refused('badArgument', 'missing.so', @() ColdpressModel('missing.so'));
refused('badArgument', 'not a whole', @() ColdpressModel('truncated.so'));
refused('badWeights', 'cube.h: ', @() ColdpressModel('cube.so', 'cube.h', 0, 'mine'));
refused('badArgument', 'use ColdpressModel', @() coldpress_mex('run', 1, cell(3, 3)));
clear coldpress_mex;
assert(model.predict(cube, [4, 0], 2), rows);
model.close();
model.close();
refused('badArgument', 'closed', @() model.predict(cube, [4, 0], 2));

types = ColdpressModel('kinds.so');
rename('later.so', 'kinds.so');
later = ColdpressModel('kinds.so', 'cube.so.weights', 1, 'mine');
assert(later.predict(cube, [4, 0], 2), rows);
clear later;
assert(isempty(strfind(fileread('/proc/self/maps'), 'cube.so.weights')));
given = {single([1; 3e38]), [1; 1e300], [false; true]};
for name = {'int8', 'int16', 'int32', 'int64', 'uint8', 'uint16', 'uint32', 'uint64'}
    given{end + 1} = [intmin(name{1}); intmax(name{1})];
end
given = [given, {uint16([0x3c00; 0xc100]), uint16([0x3f80; 0xc020])}];
found = cell(1, 14);
[found{:}] = types.predict(given{:});
assert(found, [cellfun(@flipud, given, 'UniformOutput', false), {single([2; -5])}]);
refused('badType', 'as uint16', @() types.predict(given{1:12}, [1, 2]));
disp('checked');
