; Internal. Performs one operation of the library, and returns its texts or raises its error.
; The arguments must be LONG64, DOUBLE, or what fluxline__text makes.
function fluxline__call, operation, reader, a, b, c, d, e, f, g
  compile_opt idl2, hidden
  common fluxline__library, library

  if n_elements(library) eq 0 then begin
    here = file_dirname((routine_info('fluxline__call', /functions, /source)).path)
    library = here + '/../../../lib/libfluxline' + (!version.os eq 'darwin' ? '.dylib' : '.so.1')
  endif
  if ~file_test(library) then $
    message, /noname, 'Fluxline: there is no ' + library + '. Put the installed routines ' + $
      'in IDL_PATH: PREFIX/share/fluxline/idl, where "fluxline flags --prefix" prints PREFIX.'

  name = fluxline__text(operation)
  size = 0LL
  entry = 'fluxline_idl'
  case n_params() - 2 of
    0: status = call_external(library, entry, name, size, reader)
    1: status = call_external(library, entry, name, size, reader, a)
    2: status = call_external(library, entry, name, size, reader, a, b)
    3: status = call_external(library, entry, name, size, reader, a, b, c)
    4: status = call_external(library, entry, name, size, reader, a, b, c, d)
    5: status = call_external(library, entry, name, size, reader, a, b, c, d, e)
    7: status = call_external(library, entry, name, size, reader, a, b, c, d, e, f, g)
  endcase
  if size eq 0 then return, !null

  bytes = bytarr(size)
  void = call_external(library, entry, fluxline__text('reply'), size, reader, bytes)
  ends = where(bytes eq 0, count)
  starts = [0, ends + 1]
  texts = strarr(count)
  for i = 0, count - 1 do texts[i] = string(bytes[starts[i]:ends[i]])
  if status ne 0 then message, /noname, 'Fluxline: ' + texts[0]
  return, texts
end
