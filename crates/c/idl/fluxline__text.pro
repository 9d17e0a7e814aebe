; Internal. A string as the library takes it. An absent one is empty.
function fluxline__text, text
  compile_opt idl2, hidden

  if n_elements(text) eq 0 then return, [0B]
  if size(text, /type) ne 7 || n_elements(text) ne 1 then $
    message, /noname, 'Fluxline: an address, a name or options must be one string.'
  return, [byte(text[0]), 0B]
end
