; Internal. Reads an attribute or, if that is absent, a slice of a variable, in IDL's axis order.
function fluxline__values, reader, info, name, attribute, first, count, stride
  compile_opt idl2, hidden

  rank = info.n_dimensions
  if rank gt 8 then message, /noname, 'Fluxline: it has more than the 8 dimensions that IDL allows.'
  total = rank gt 0 ? product(count, /integer) : 1LL
  if total eq 0 then return, !null

  data = info.width gt 0 ? bytarr(info.width, total) : make_array(total, type=info.type, /nozero)
  if n_elements(attribute) gt 0 then begin
    void = fluxline__call('read_attribute', reader, fluxline__text(name), $
      fluxline__text(attribute), info.code, total, data)
  endif else begin
    void = fluxline__call('read', reader, fluxline__text(name), info.code, long64(rank), $
      reverse([first]), reverse([count]), reverse([stride]), data)
  endelse

  if info.type eq 7 then data = [string(data)]
  is_opaque = info.type eq 1 && info.width gt 0
  if rank eq 0 then return, is_opaque ? data : data[0]
  return, reform(data, is_opaque ? [info.width, count] : count, /overwrite)
end
