;+
; Frees what fluxline_open returned.
;-
pro fluxline_close, reader
  compile_opt idl2
  on_error, 2

  if size(reader, /type) ne 14 then message, /noname, 'Fluxline: give what fluxline_open returned.'
  fluxline__tidy
  void = fluxline__call('close', reader[0])
end
