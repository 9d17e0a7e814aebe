; Plots a simulation's plasma current over the one that was measured.
;
;   overlay, 'https://home:7433/sim/run42', 'https://home:7433/mds/lab/magnetics/31415', 'overlay.ps'
pro overlay, simulation, shot, picture
  compile_opt idl2

  simulated = fluxline_read(simulation, 'ip', time=t_simulated)
  ; Only the samples in the simulated span leave the hub.
  measured = fluxline_read(shot, '\ip', trange=[t_simulated[0], t_simulated[-1]], time=t, $
    units=units, tunits=tunits)

  previous = !d.name
  set_plot, 'ps'
  device, filename=picture
  plot, t, measured, xtitle='time (' + tunits + ')', ytitle='plasma current (' + units + ')'
  oplot, t_simulated, simulated, psym=4
  device, /close
  set_plot, previous

  gap = max(abs(interpol(double(measured), t, t_simulated) - simulated))
  print, n_elements(measured), round(gap), units, $
    format='(I0, " samples, largest difference ", I0, " ", A)'
end
