function fluxline__for_each_dimension, request, keyword, info, default, least
  compile_opt idl2, hidden

  if ~request.haskey(keyword) then return, default
  given = long64([request[keyword]])
  if n_elements(given) ne info.n_dimensions || min(given) lt least then $
    message, /noname, string(keyword, least, info.n_dimensions, $
      format='("Fluxline: ", A, " needs a number from ", I0, " up for each of ", I0, " dimensions.")')
  return, given
end

function fluxline__read, reader, name, request
  compile_opt idl2, hidden

  info = fluxline__describe(reader, name)
  first = fluxline__for_each_dimension(request, 'START', info, info.dimensions * 0, 0)
  stride = fluxline__for_each_dimension(request, 'STRIDE', info, info.dimensions * 0 + 1, 1)
  along = info.time_dimension
  ends = info.dimensions
  if request.haskey('TRANGE') then begin
    places = lon64arr(2)
    void = fluxline__call('find_times', reader, fluxline__text(name), request['TRANGE'], places)
    first[along] = places[0]
    ends[along] = places[0] + places[1]
  endif

  ; A count of 0 takes all that is left.
  left = (ends - first + stride - 1) / stride
  count = fluxline__for_each_dimension(request, 'COUNT', info, left * 0, 0)
  if request.haskey('TRANGE') then count[along] = 0
  count += left * (count eq 0)
  if info.n_dimensions gt 0 && max(first gt ends or count gt left) then $
    message, /noname, 'Fluxline: START, COUNT and STRIDE reach beyond its dimensions, [' + $
      strjoin(strtrim(info.dimensions, 2), ', ') + '].'

  request['UNITS'] = info.units
  request['TUNITS'] = info.time_units
  if request['WANTS_TIME'] && along ge 0 && count[along > 0] gt 0 then begin
    times = dblarr((count[along] - 1) * stride[along] + 1)
    void = fluxline__call('read_times', reader, fluxline__text(name), first[along], $
      long64(n_elements(times)), times)
    request['TIME'] = times[0:*:stride[along]]
  endif
  return, fluxline__values(reader, info, name, !null, first, count, stride)
end

;+
; Reads a variable of a run, a dataset of a file, or a node of an MDSplus tree.
;
;   y = fluxline_read(url, name, trange=[0.5, 1.5], time=t, units=u)
;
; The fastest dimension is first, so a NumPy shape of (steps, rows, columns) is
; [columns, rows, steps]. A slice with no elements is !NULL.
;
; TRANGE                the first and last time, both included, in the time base's own units
; START, COUNT, STRIDE  a number for each dimension. A count of 0 takes all that is left.
; STEP                  one step of a run, by its number, or -1 for the last
; OPTIONS               as for fluxline_open
; TIME                  returns the times, or !NULL if there are none
; UNITS, TUNITS         return the units of the values and of the times
;-
function fluxline_read, source, name, trange=trange, start=start, count=count, stride=stride, $
    step=step, options=options, time=time, units=units, tunits=tunits
  compile_opt idl2
  on_error, 2

  if n_elements(name) eq 0 then message, /noname, 'Fluxline: give an address and a name.'
  request = hash('WANTS_TIME', arg_present(time))
  if n_elements(trange) gt 0 then begin
    if n_elements(trange) ne 2 then message, /noname, 'Fluxline: TRANGE is [first, last].'
    ; The FLOAT 0.1 is not the time 0.1, but its printed digits are.
    is_single = size(trange, /type) eq 4
    request['TRANGE'] = double(is_single ? string(trange, format='(E15.6)') : trange)
  endif
  if n_elements(start) gt 0 then request['START'] = start
  if n_elements(count) gt 0 then request['COUNT'] = count
  if n_elements(stride) gt 0 then request['STRIDE'] = stride

  values = fluxline__with('fluxline__read', source, name, request, step=step, options=options)
  time = !null
  if request.haskey('TIME') then time = request['TIME']
  units = request['UNITS']
  tunits = request['TUNITS']
  if n_elements(values) eq 0 then return, !null
  return, temporary(values)
end
