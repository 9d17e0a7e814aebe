function fluxline__list, reader, name, request
  compile_opt idl2, hidden

  return, fluxline__call('variables', reader)
end

;+
; The names of a run's variables, or the paths of the datasets in a file or tree. !NULL if none.
;
;   names = fluxline_list(url, count=count)
;-
function fluxline_list, source, count=count, step=step, options=options
  compile_opt idl2
  on_error, 2

  names = fluxline__with('fluxline__list', source, step=step, options=options)
  count = n_elements(names)
  if count eq 0 then return, !null
  return, names
end
