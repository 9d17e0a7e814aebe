function fluxline__attributes, reader, name, request
  compile_opt idl2, hidden

  attributes = hash()
  keys = fluxline__call('attributes', reader, fluxline__text(name))
  for i = 0, n_elements(keys) - 1 do begin
    info = fluxline__describe(reader, name, keys[i])
    attributes[keys[i]] = fluxline__values(reader, info, name, keys[i], !null, info.dimensions)
  endfor
  return, attributes
end

;+
; A hash of the attributes of a variable or group or, without a name, of the run, file or tree.
;
;   attributes = fluxline_attributes(url, name)
;-
function fluxline_attributes, source, name, step=step, options=options
  compile_opt idl2
  on_error, 2

  return, fluxline__with('fluxline__attributes', source, name, step=step, options=options)
end
