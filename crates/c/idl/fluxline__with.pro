; Internal. Calls routine(reader, name, request) on a reader, or on an address that it opens.
function fluxline__with, routine, source, name, request, step=step, options=options
  compile_opt idl2, hidden
  common fluxline__pending, opened, stepped

  fluxline__tidy
  if n_elements(source) eq 0 then message, /noname, 'Fluxline: give an address or a reader.'
  is_open = size(source, /type) eq 14 && n_elements(source) eq 1
  if is_open && n_elements(options) gt 0 then $
    message, /noname, 'Fluxline: give the options of an open reader to fluxline_open.'
  if n_elements(step) gt 0 && step[0] lt -1 then $
    message, /noname, 'Fluxline: STEP is the number of a step, or -1 for the last.'

  if is_open then reader = source[0] else begin
    reader = 0LL
    void = fluxline__call('open', reader, fluxline__text(source), fluxline__text(options))
    opened = reader
  endelse
  if n_elements(step) gt 0 then begin
    void = fluxline__call('select_step', reader, step[0] eq -1 ? -2LL : long64(step[0]))
    stepped = reader
  endif
  result = call_function(routine, reader, name, request)
  fluxline__tidy
  if size(result, /type) eq 0 then return, !null
  return, result
end
