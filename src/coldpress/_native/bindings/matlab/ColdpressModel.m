classdef ColdpressModel < handle
    % Runs a library that Coldpress exported, in MATLAB or Octave. First: mex coldpress_mex.c -ldl
    %
    %     model = ColdpressModel('model.so');
    %     logits = model.predict(images);
    %
    % An array has the dimensions that it has in Python, in the same order: x(i, j) here is x[i - 1, j - 1] there.
    % Floats of 16 bits are taken and given as their bits, in uint16.

    properties (SetAccess = private)
        description  % JSON, with the inputs, the outputs and the range of each free size
    end

    properties (Access = private, Transient)
        id = 0
        dtypes
        ranks
    end

    methods
        function model = ColdpressModel(path, weights, threads, prefix)
            % With weights [], a side file is looked for beside the library. With threads 0, all are used.
            if nargin < 2, weights = []; end
            if nargin < 3, threads = 0; end
            if nargin < 4, prefix = []; end
            [id, description, dtypes, ranks] = coldpress_mex('open', char(path), char(weights), double(threads), char(prefix));
            model.id = id;
            model.description = description;
            model.dtypes = dtypes;
            model.ranks = ranks;
        end

        function varargout = predict(model, varargin)
            if numel(varargin) ~= numel(model.dtypes)
                error('coldpress:badArgument', 'the model has %d inputs, not %d', numel(model.dtypes), numel(varargin));
            end
            inputs = cell(3, numel(varargin));
            for n = 1:numel(varargin)
                inputs(:, n) = packed(varargin{n}, n, model.dtypes(n), model.ranks(n));
            end
            outputs = coldpress_mex('run', model.id, inputs);
            varargout = cell(1, size(outputs, 2));
            for n = 1:numel(varargout)
                varargout{n} = unpacked(outputs{:, n});
            end
        end

        function close(model)
            % Ends its threads and frees its memory now, and not when it is cleared.
            coldpress_mex('close', model.id);
        end

        function delete(model)
            coldpress_mex('close', model.id);
        end
    end
end

function name = class_of(dtype)
    names = {'single', 'uint8', 'int8', 'uint16', 'int16', 'int32', 'int64', '', 'uint8', 'uint16', 'double', 'uint32', ...
             'uint64', '', '', 'uint16'};
    name = names{dtype};
end

function column = packed(x, number, dtype, rank)
    % Numbers are converted to either float, and to any integer type that holds them.
    if ~(isnumeric(x) || islogical(x)) || ~isreal(x)
        error('coldpress:badType', 'input %d must hold real numbers', number);
    elseif any(dtype == [10, 16]) && ~isa(x, 'uint16')
        error('coldpress:badType', 'input %d is a float of 16 bits; give its bits, as uint16', number);
    end
    x = full(x);
    values = cast(x, class_of(dtype));
    if isinteger(values) && (any(values(:) ~= x(:)) || (dtype == 9 && any(values(:) > 1)))
        error('coldpress:badType', 'input %d has a value that its type cannot hold', number);
    end
    % An array here has at least two dimensions, and forgets any further ones at the end whose size is 1.
    shape = [size(x), ones(1, rank - ndims(x))];
    if rank == 0 && isscalar(x)
        shape = [];
    elseif rank == 1 && ismatrix(x) && (any(shape == 1) || all(shape == 0))
        shape = numel(x);
    end
    % Reversing the dimensions turns this order of elements into C's, and back.
    values = permute(values, ndims(values):-1:1);
    column = {dtype; shape; typecast(reshape(values, 1, []), 'uint8')};
end

function x = unpacked(dtype, shape, bytes)
    % One dimension becomes a column.
    shape = [shape, ones(1, 2 - numel(shape))];
    x = permute(reshape(typecast(bytes, class_of(dtype)), fliplr(shape)), numel(shape):-1:1);
    if dtype == 9, x = logical(x); end
end
