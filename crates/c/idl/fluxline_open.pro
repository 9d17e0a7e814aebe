;+
; Opens a run, or a file or tree that a hub serves, for several reads over one connection.
;
;   reader = fluxline_open(url, options='launch=first')
;
; Every routine takes the reader in place of the address. Free it with fluxline_close.
;-
function fluxline_open, url, options=options
  compile_opt idl2
  on_error, 2

  if n_elements(url) eq 0 then message, /noname, 'Fluxline: give a folder or an https:// address.'
  reader = 0LL
  void = fluxline__call('open', reader, fluxline__text(url), fluxline__text(options))
  return, reader
end
